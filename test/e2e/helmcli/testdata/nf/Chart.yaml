apiVersion: v2
name: nf
version: 1.0.0
appVersion: "2.1"
description: A network function whose description is too long for the table of a search
keywords: [upf, edge]
annotations: {vendor: test}
