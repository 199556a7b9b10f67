"""Takes messages in. `intake.py` decides what is for the bot, and `admission.py` stores it."""
