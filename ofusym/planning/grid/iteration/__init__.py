"""Policy iteration on one grid."""
