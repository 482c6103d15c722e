"""Find the rows that are plainly wrong. docs/screening.md explains the rules."""
