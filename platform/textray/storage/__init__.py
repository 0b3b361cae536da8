"""Paths on disks and in buckets, atomic writes, and locked folders."""
