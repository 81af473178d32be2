import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.redisson.Redisson;
import org.redisson.api.RBucket;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;
import org.redisson.config.ReadMode;

/**
 * Takes Redisson's locks on behalf of a Go program.
 *
 * <p>Usage: {@code Peer single|cluster URL WATCHDOG_MS}. A request is a line of tab-separated
 * words, {@code id thread verb args...}, and its answer is {@code id ok value} or {@code id error
 * text}. Requests that name the same thread run in turn on one Java thread, which is what owns a
 * Redisson lock. The program ends with its input, so it cannot outlive its driver.
 */
public final class Peer {
  private final RedissonClient client;
  private final PrintStream out = new PrintStream(System.out, true, UTF_8);

  private Peer(RedissonClient client) {
    this.client = client;
  }

  public static void main(String[] args) {
    try {
      new Peer(connect(args[0], args[1], Long.parseLong(args[2]))).serve();
    } catch (IOException | RuntimeException e) {
      e.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  private static RedissonClient connect(String topology, String url, long watchdogMillis) {
    Config config = new Config();
    if (watchdogMillis > 0) {
      config.setLockWatchdogTimeout(watchdogMillis);
    }
    if (topology.equals("cluster")) {
      // A counter read from a replica could be stale even under a perfect lock.
      config.useClusterServers().addNodeAddress(url).setReadMode(ReadMode.MASTER);
    } else {
      config.useSingleServer().setAddress(url);
    }
    return Redisson.create(config);
  }

  private void serve() throws IOException {
    Map<String, ExecutorService> threads = new HashMap<>();
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      List<String> words = List.of(line.split("\t"));
      threads
          .computeIfAbsent(words.get(1), name -> Executors.newSingleThreadExecutor())
          .execute(() -> answer(words.get(0), words.get(2), words.subList(3, words.size())));
    }
  }

  private void answer(String id, String verb, List<String> args) {
    try {
      out.println(id + "\tok\t" + run(verb, args));
    } catch (Exception e) {
      out.println(id + "\terror\t" + e.toString().replaceAll("\\s+", " "));
    }
  }

  private Object run(String verb, List<String> args) throws Exception {
    return switch (verb) {
      case "owner" -> client.getId() + ":" + Thread.currentThread().getId();
      case "bench" -> bench(Integer.parseInt(args.get(0)), Long.parseLong(args.get(1)));
      case "lockAndGetToken" -> client.getFencedLock(args.get(0)).lockAndGetToken();
      case "getToken" -> client.getFencedLock(args.get(0)).getToken();
      default -> operate(verb, lock(args.get(0), args.get(1)), args.subList(2, args.size()));
    };
  }

  private RLock lock(String kind, String name) throws ReflectiveOperationException {
    return switch (kind) {
      case "lock" -> client.getLock(name);
      case "fenced" -> client.getFencedLock(name);
      case "fair" -> client.getFairLock(name);
      case "spin" -> client.getSpinLock(name);
      case "nonReentrant" -> newer("getNonReentrantLock", name);
      case "nonReentrantFair" -> newer("getNonReentrantFairLock", name);
      case "read" -> client.getReadWriteLock(name).readLock();
      case "write" -> client.getReadWriteLock(name).writeLock();
      default -> throw new IllegalArgumentException("unknown kind " + kind);
    };
  }

  /** Gets a lock that older releases lack, in a way that compiles against them too. */
  private RLock newer(String getter, String name) throws ReflectiveOperationException {
    return (RLock) RedissonClient.class.getMethod(getter, String.class).invoke(client, name);
  }

  private Object operate(String verb, RLock lock, List<String> args) throws Exception {
    switch (verb) {
      case "lock":
        lock.lock();
        return true;
      case "lease":
        lock.lock(Long.parseLong(args.get(0)), TimeUnit.MILLISECONDS);
        return true;
      case "unlock":
        lock.unlock();
        return true;
      case "tryLock":
        return lock.tryLock();
      case "wait":
        return lock.tryLock(Long.parseLong(args.get(0)), TimeUnit.MILLISECONDS);
      case "isLocked":
        return lock.isLocked();
      case "forceUnlock":
        return lock.forceUnlock();
      case "add":
        return add(lock, args.get(0), Integer.parseInt(args.get(1)));
      case "loop":
        return loop(lock, Long.parseLong(args.get(0)), Long.parseLong(args.get(1)));
      default:
        throw new IllegalArgumentException("unknown verb " + verb);
    }
  }

  /** Takes a lock over and over for some time, and returns how often it got it. */
  private static int loop(RLock lock, long holdMillis, long millis) throws InterruptedException {
    long end = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(millis);
    int grants = 0;
    for (; lock.tryLock(end - System.nanoTime(), TimeUnit.NANOSECONDS); grants++) {
      Thread.sleep(holdMillis);
      lock.unlock();
      if (System.nanoTime() - end >= 0) {
        return grants + 1;
      }
    }
    return grants;
  }

  /** Adds one to a counter, times over, by a read and a write that only the lock keeps together. */
  private int add(RLock lock, String key, int times) {
    RBucket<String> counter = client.getBucket(key, StringCodec.INSTANCE);
    for (int i = 0; i < times; i++) {
      lock.lock();
      try {
        counter.set(Long.toString(Long.parseLong(counter.get()) + 1));
      } finally {
        lock.unlock();
      }
    }
    return times;
  }

  /** Counts the lock and unlock cycles that some threads, each on its own name, get through. */
  private long bench(int threads, long millis) throws Exception {
    long end = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(millis);
    List<Callable<Long>> workers = new ArrayList<>();
    for (int i = 0; i < threads; i++) {
      RLock lock = client.getLock("redisson-bench:" + i);
      workers.add(() -> cycleUntil(lock, end));
    }
    ExecutorService pool = Executors.newFixedThreadPool(threads);
    try {
      long total = 0;
      for (Future<Long> cycles : pool.invokeAll(workers)) {
        total += cycles.get();
      }
      return total;
    } finally {
      pool.shutdown();
    }
  }

  private static long cycleUntil(RLock lock, long end) {
    long cycles = 0;
    for (; System.nanoTime() - end < 0; cycles++) {
      lock.lock();
      lock.unlock();
    }
    return cycles;
  }
}
