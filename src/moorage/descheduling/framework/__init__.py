"""The descheduler's plugin framework: configuration, profiles, passes and the evictor."""
