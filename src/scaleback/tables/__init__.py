"""From files, frames and arrays to blocks of numbers, and back to tables."""
