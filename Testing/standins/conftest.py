collect_ignore_glob = ["*"]  # no tests here, and importing these needs Qt
