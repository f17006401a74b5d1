"""Jobs: functions from settings to steps. They change nothing, so any of them can be dry-run."""
