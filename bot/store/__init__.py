"""Keeps everything that outlives the process, behind one protocol with two back ends."""
