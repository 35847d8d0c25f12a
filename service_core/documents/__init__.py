"""What answers hold. These need pydantic alone, so that the client loads nothing heavier."""
