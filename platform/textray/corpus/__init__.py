"""Files to one Arrow schema, and on to shuffled shards."""
