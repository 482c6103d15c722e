from scaleback.cli.main import run

run()
