// What the racy programs share. `PROGRAM healthy` runs a program's fixed twin.
#include <chrono>
#include <cstring>

inline bool is_faulty(int count, char **arguments) {
    return count < 2 || std::strcmp(arguments[1], "healthy") != 0;
}

// Stands for real work, and takes no lock.
inline void work_for(int micros) {
    auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(micros);
    while (std::chrono::steady_clock::now() < until) {
    }
}
