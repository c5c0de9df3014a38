"""The compiled form of `syscalls.py`.

A thread that gives up the GIL may wait milliseconds to have it back, so only long copies do.
"""

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_SetFromErrno
from libc.errno cimport EINTR, errno
from libc.string cimport memset
from posix.uio cimport iovec


cdef extern from "<sys/socket.h>" nogil:
    enum: MSG_NOSIGNAL
    struct msghdr:
        iovec *msg_iov
        size_t msg_iovlen
    ssize_t c_send "send"(int fd, const char *data, size_t size, int flags)
    ssize_t c_sendmsg "sendmsg"(int fd, const msghdr *message, int flags)
    ssize_t c_recv "recv"(int fd, void *data, size_t size, int flags)

cdef extern from "<sys/epoll.h>" nogil:
    union epoll_data:
        int fd
    struct epoll_event:
        unsigned int events
        epoll_data data
    int epoll_wait(int fd, epoll_event *events, int most, int timeout)

cdef enum:
    LONG_COPY = 1 << 17
    MOST_EVENTS = 32
    MOST_PIECES = 512


cdef inline Py_ssize_t outcome(ssize_t result) noexcept nogil:
    return -errno if result < 0 else result


cpdef Py_ssize_t send(sock, bytes data) except? -1:
    return outcome(c_send(sock.fileno(), data, len(data), MSG_NOSIGNAL))


cpdef Py_ssize_t sendmsg(sock, list pieces) except? -1:
    cdef Py_buffer[MOST_PIECES] views
    cdef iovec[MOST_PIECES] vector
    cdef msghdr message
    cdef Py_ssize_t count = 0, nbytes = 0, i
    cdef int fd = sock.fileno()
    try:
        while count < min(len(pieces), MOST_PIECES):
            PyObject_GetBuffer(pieces[count], &views[count], PyBUF_SIMPLE)
            vector[count] = iovec(views[count].buf, views[count].len)
            nbytes += views[count].len
            count += 1
        memset(&message, 0, sizeof(message))
        message.msg_iov, message.msg_iovlen = vector, count
        if nbytes < LONG_COPY:
            return outcome(c_sendmsg(fd, &message, MSG_NOSIGNAL))
        with nogil:
            nbytes = outcome(c_sendmsg(fd, &message, MSG_NOSIGNAL))
        return nbytes
    finally:
        for i in range(count):
            PyBuffer_Release(&views[i])


cpdef Py_ssize_t recv(sock, buffer, Py_ssize_t limit) except? -1:
    cdef Py_buffer view
    cdef int fd = sock.fileno()
    PyObject_GetBuffer(buffer, &view, PyBUF_WRITABLE)
    cdef Py_ssize_t nbytes = min(limit, view.len)
    if nbytes < LONG_COPY:
        nbytes = outcome(c_recv(fd, view.buf, nbytes, 0))
    else:
        with nogil:
            nbytes = outcome(c_recv(fd, view.buf, nbytes, 0))
    PyBuffer_Release(&view)
    return nbytes


cpdef list ready(watched):
    cdef epoll_event[MOST_EVENTS] events
    cdef int i, count = epoll_wait(watched.fileno(), events, MOST_EVENTS, 0)
    if count < 0 and errno != EINTR:
        PyErr_SetFromErrno(OSError)
    return [(events[i].data.fd, events[i].events) for i in range(count)]
