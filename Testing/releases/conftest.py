from standins.fixtures import *  # noqa: F403
