"""What each vendor's compiler takes, and reading its logs."""
