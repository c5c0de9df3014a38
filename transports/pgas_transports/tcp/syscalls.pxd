cpdef Py_ssize_t send(sock, bytes data) except? -1
cpdef Py_ssize_t sendmsg(sock, list pieces) except? -1
cpdef Py_ssize_t recv(sock, buffer, Py_ssize_t limit) except? -1
cpdef list ready(watched)
