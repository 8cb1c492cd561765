apiVersion: v2
name: nrf
description: A toy network repository function, which serves its own profile over HTTP behind a password
version: 0.1.0
appVersion: "1.37.0"
