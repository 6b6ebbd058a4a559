from tribe.cli import run_program

if __name__ == "__main__":  # the workers of a local cluster import this module
    raise SystemExit(run_program())
