/* musl-get HOST: prints the reply to a GET on port 80. Built statically with musl, whose resolver
 * differs from glibc's and which no preloaded library can reach. */
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;

    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    int error = getaddrinfo(argv[1], "80", &hints, &found);
    if (error) {
        puts(error == EAI_NONAME ? "no such name" : gai_strerror(error));
        return 1;
    }

    int fd = socket(found->ai_family, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, found->ai_addr, found->ai_addrlen) < 0) {
        perror("connect");
        return 1;
    }
    dprintf(fd, "GET / HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n", argv[1]);

    char buffer[4096];
    ssize_t length;
    while ((length = read(fd, buffer, sizeof buffer)) > 0)
        fwrite(buffer, 1, length, stdout);
    return length < 0;
}
