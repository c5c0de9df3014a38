/* Plain values in version 2 of `marshal`'s format, without the cost of setting `marshal` up.
 * Whatever is not known here is left to it. */
#include "fastpath.h"

static bool has_room(const Cursor *cursor, Py_ssize_t nbytes)
{
    return nbytes >= 0 && nbytes <= cursor->end - cursor->at;
}

/* A type's code and a 32-bit number: a small int, or a length. */
bool write_counted(Cursor *to, char code, int32_t number)
{
    if (!has_room(to, 5))
        return false;
    *to->at++ = code;
    for (int shift = 0; shift < 32; shift += 8)
        *to->at++ = (char)((uint32_t)number >> shift);
    return true;
}

bool read_counted(Cursor *from, char code, int32_t *number)
{
    if (!has_room(from, 5) || *from->at != code)
        return false;
    const uint8_t *b = (uint8_t *)from->at + 1;
    *number = (int32_t)(b[0] | b[1] << 8 | b[2] << 16 | (uint32_t)b[3] << 24);
    from->at += 5;
    return true;
}

static bool write_int(Cursor *to, PyObject *value)
{
    int overflow;
    long long n = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow || !has_room(to, 15))
        return false;
    if (INT32_MIN <= n && n <= INT32_MAX)
        return write_counted(to, 'i', (int32_t)n);
    uint64_t rest = n < 0 ? -(uint64_t)n : (uint64_t)n;
    int digits = rest >> 60 ? 5 : rest >> 45 ? 4 : 3; /* Of 15 bits each. */
    write_counted(to, 'l', n < 0 ? -digits : digits);
    for (; rest; rest >>= 15) {
        *to->at++ = (char)rest;
        *to->at++ = (char)(rest >> 8 & 0x7f);
    }
    return true;
}

static bool write_text(Cursor *to, char code, const void *text, Py_ssize_t length)
{
    if (!has_room(to, 5 + length))
        return false;
    write_counted(to, code, (int32_t)length);
    memcpy(to->at, text, length);
    to->at += length;
    return true;
}

bool write_plain(Cursor *to, PyObject *value)
{
    if (PyLong_CheckExact(value))
        return write_int(to, value);
    if (PyUnicode_CheckExact(value))
        return PyUnicode_IS_COMPACT_ASCII(value)
            && write_text(to, 'u', PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value));
    if (PyBytes_CheckExact(value))
        return write_text(to, 's', PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value));
    if (!has_room(to, 9))
        return false;
    if (PyFloat_CheckExact(value)) {
        *to->at = 'g';
        PyFloat_Pack8(PyFloat_AS_DOUBLE(value), to->at + 1, true);
        to->at += 9;
    } else if (value == Py_None || PyBool_Check(value)) {
        *to->at++ = value == Py_None ? 'N' : value == Py_True ? 'T' : 'F';
    } else {
        return false;
    }
    return true;
}

static PyObject *read_long(Cursor *from, int32_t digits)
{
    uint64_t magnitude = 0;
    if (digits < -5 || digits > 5 || !has_room(from, 2 * abs(digits)))
        return NULL;
    for (int shift = 0; shift < 15 * abs(digits); shift += 15, from->at += 2) {
        uint64_t digit = (uint8_t)from->at[0] | (uint8_t)from->at[1] << 8;
        if (digit >> (shift == 60 ? 3 : 15))
            return NULL;
        magnitude |= digit << shift;
    }
    return PyLong_FromLongLong(digits < 0 ? -(long long)magnitude : (long long)magnitude);
}

/* NULL, usually without an exception, if the next value is of another kind or is cut short. */
PyObject *read_plain(Cursor *from)
{
    int32_t n;
    if (read_counted(from, 'i', &n))
        return PyLong_FromLong(n);
    if (read_counted(from, 'l', &n))
        return read_long(from, n);
    bool text = read_counted(from, 'u', &n);
    if (text || read_counted(from, 's', &n)) {
        if (!has_room(from, n))
            return NULL;
        from->at += n;
        return text ? PyUnicode_DecodeUTF8(from->at - n, n, "surrogatepass")
                    : PyBytes_FromStringAndSize(from->at - n, n);
    }
    char code = has_room(from, 1) ? *from->at++ : 0;
    if (code == 'g' && has_room(from, 8))
        return PyFloat_FromDouble(PyFloat_Unpack8((from->at += 8) - 8, true));
    if (code == 'T' || code == 'F')
        return PyBool_FromLong(code == 'T');
    return code == 'N' ? Py_NewRef(Py_None) : NULL;
}

Cursor cursor_over(PyObject *bytes)
{
    return (Cursor){PyBytes_AS_STRING(bytes), PyBytes_AS_STRING(bytes) + PyBytes_GET_SIZE(bytes)};
}
