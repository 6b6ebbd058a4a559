from tribe.cli import main

raise SystemExit(main())
