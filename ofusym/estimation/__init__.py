"""From records to estimates and confidence sets. Nothing here sees the true parameters."""
