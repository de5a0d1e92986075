"""The start screen of `sar-detect app`: choosing a card, running its search, and opening its review."""
