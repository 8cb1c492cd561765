apiVersion: v2
name: hooks
description: Every hook event, weights, each delete policy, a hook that can be made to fail, and kept objects
version: 1.0.0
