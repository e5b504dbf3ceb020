"""Between what a user has (text, a chat, sound) and what a model takes, by the files that came with it."""
