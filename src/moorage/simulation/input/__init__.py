"""From users' documents to the server: checked, warned of, and played at their times."""
