"""How full nodes are, by requests or by metrics, for the plugins that balance load."""
