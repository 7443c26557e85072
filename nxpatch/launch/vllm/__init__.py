"""What each vLLM release makes of a launch's arguments."""
