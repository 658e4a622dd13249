"""The bundled configs, installed as `dbnrun.configs`."""
