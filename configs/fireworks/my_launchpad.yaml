# Every node must reach this server. Set it up once with: lpad reset
host: mongodb.example.org
port: 27017
name: alw_launchpad
username: alw
password: change-me
authsource: admin
