"""Connects the bot to Telegram, through python-telegram-bot."""
