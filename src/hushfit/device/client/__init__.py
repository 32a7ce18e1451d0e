"""What runs on a device: consent, records, predictions, the log, the budget and the uploads."""
