"""What the supervisor leaves in the attempt's folder for the launcher."""

PID_FILE = ".pid"
ENDING_FILE = ".ending"  # holds an exit code, or one of these words:
CANCELLED = "cancelled"
TIME_LIMIT = "time-limit"
