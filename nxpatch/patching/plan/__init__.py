"""Works out the new bytes of every file. Opens no file itself."""
