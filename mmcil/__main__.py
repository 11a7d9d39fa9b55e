from mmcil.cli.main import main

raise SystemExit(main())
