from tribe.cli import main

if __name__ == "__main__":  # the workers of a local cluster import this module
    raise SystemExit(main())
