name: shop
compose: ./compose.yaml
candidates: [n1, n2, n3]
unmanagedData: [/lab, data]
routes: [{listen: 80, port: 80}]
