"""From a request to a plan. A job is a function from settings to steps, and changes nothing."""
