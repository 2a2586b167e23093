"""Where a pod's volumes let it run, and which volumes its unbound claims get.

catalog     the storage objects of a pod or a node, and the fresh claims of a pod to come
filters     the nodes from which a pod can reach its volumes; `limits` counts attachments
matching    a volume for each unbound claim on every node; `capacity` says where one can be made
promises    whose choices bind everybody else
allocator   keeps those choices with pods and holds; `binding` writes them
"""
