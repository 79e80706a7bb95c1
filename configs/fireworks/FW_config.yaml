# Name this file in FW_CONFIG_FILE, and put your own folder here.
CONFIG_FILE_DIR: /path/to/fireworks
# A job that has been silent for five minutes is lost. FireWorks would wait four hours.
PING_TIME_SECS: 60
RUN_EXPIRATION_SECS: 300
QUEUE_UPDATE_INTERVAL: 1
