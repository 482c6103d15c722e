"""From chunks to blocks of numbers: survey the columns, give each a role, and read it so."""
