"""The bundled fonts, installed as `dbnrun.fonts`."""
