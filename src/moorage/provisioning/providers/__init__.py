"""Those who supply machines. Each implements `groups.provider.Provider`."""
