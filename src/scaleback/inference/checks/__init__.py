"""What a careful statistician would point out about a fit. docs/checks.md gives the rules."""
