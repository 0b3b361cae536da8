"""What a search decides and shows: which settings to try, which trials to stop, and who won."""
