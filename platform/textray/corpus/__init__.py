"""Reading a corpus: files to chunks of records, and chunks to shuffled shards."""
