"""A folder of scores that holds each input record exactly once, whatever befalls the job."""
