"""Config messages: tuned choices that are stored one at a time, under an operation's name."""
