"""The built-in plugins. `descheduling.registry` names them; most extend `strategy.Strategy`."""
