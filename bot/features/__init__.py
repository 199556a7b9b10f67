"""Holds each thing that a bot could do without, in one file or folder."""
