from jaxhier.app.cli import entry

entry()
