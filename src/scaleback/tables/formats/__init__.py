"""From files and frames to chunks of data rows, less whatever stands around them."""
