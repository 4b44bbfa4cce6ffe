import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import tutti.Communicator;
import tutti.Communicator.OpType;
import tutti.spark.TuttiSpark;

/**
 * Fits one logistic regression to several sites' files, with one Spark task for each.
 *
 * <pre>spark-submit --jars tutti.jar --class SparkRegression spark-regression.jar site-*.csv</pre>
 *
 * Each task reads its own file, which has a header and numbers split by commas. The last column is
 * the label, and any value but 0 is positive. A row with ? or an empty field is skipped. Newton's
 * method needs only sums over rows, so one allreduce a step joins the sites.
 */
public final class SparkRegression {
    private static final int MOST_STEPS = 50;

    private SparkRegression() {}

    public static void main(String[] files) {
        if (files.length == 0) {
            System.err.println("usage: SparkRegression FILE.csv...");
            System.exit(2);
        }
        try (JavaSparkContext spark =
                 new JavaSparkContext(new SparkConf().setAppName("regression"))) {
            // An executor has a working folder of its own.
            List<String> paths = new ArrayList<>();
            for (String file : files) {
                paths.add(Path.of(file).toAbsolutePath().toString());
            }
            List<Map<String, Double>> models = TuttiSpark.run(
                spark.parallelize(paths, paths.size()), (comm, own) -> fitSite(comm, own.next()));
            models.get(0).forEach((name, value) -> System.out.println(name + "\t" + value));
        }
    }

    private static Map<String, Double> fitSite(Communicator comm, String file) throws IOException {
        List<String> lines = Files.readAllLines(Path.of(file));
        if (lines.isEmpty()) {
            throw new IOException(file + " is empty");
        }
        String[] names = lines.get(0).replace("\ufeff", "").strip().split(" *, *");
        int[] header = {Arrays.hashCode(names)};
        if (comm.allReduce(header, OpType.MAX)[0] != header[0]) {
            throw new IOException(file + " has other columns than another site");
        }
        double[] model = fit(comm, completeRows(file, lines, names.length), names.length);
        Map<String, Double> named = new LinkedHashMap<>();
        for (int j = 0; j < model.length; j++) {
            named.put(j == 0 ? "intercept" : names[j - 1], model[j]);
        }
        return named;
    }

    private static List<double[]> completeRows(String file, List<String> lines, int columns)
        throws IOException {
        List<double[]> rows = new ArrayList<>();
        for (int i = 1; i < lines.size(); i++) {
            List<String> fields = List.of(lines.get(i).strip().split(" *, *", -1));
            if (fields.contains("?") || fields.contains("")) {
                continue;
            }
            String where = file + ", line " + (i + 1) + ": ";
            if (fields.size() != columns) {
                throw new IOException(where + fields.size() + " fields, not " + columns);
            }
            try {
                rows.add(fields.stream().mapToDouble(Double::parseDouble).toArray());
            } catch (NumberFormatException e) {
                throw new IOException(where + "a field is not a number", e);
            }
        }
        return rows;
    }

    private static double[] fit(Communicator comm, List<double[]> rows, int n) {
        double[] model = new double[n];
        for (int steps = 0; steps < MOST_STEPS; steps++) {
            double[] step = solve(comm.allReduce(sumOverRows(rows, model), OpType.SUM), n);
            boolean settled = true;
            for (int j = 0; j < n; j++) {
                model[j] += step[j];
                settled &= Math.abs(step[j]) <= 1e-8 * (1 + Math.abs(model[j]));
            }
            if (settled) {
                return model;
            }
        }
        throw new ArithmeticException("the fit does not converge: a column is constant, follows "
            + "from the others, or separates the labels");
    }

    /** Returns n rows: each is the Hessian's, followed by the gradient's element. */
    private static double[] sumOverRows(List<double[]> rows, double[] model) {
        int n = model.length;
        double[] sums = new double[n * (n + 1)];
        double[] terms = new double[n];
        terms[0] = 1;
        for (double[] row : rows) {
            System.arraycopy(row, 0, terms, 1, n - 1);
            double score = 0;
            for (int j = 0; j < n; j++) {
                score += model[j] * terms[j];
            }
            double chance = 1 / (1 + Math.exp(-score));
            for (int j = 0; j < n; j++) {
                for (int k = 0; k < n; k++) {
                    sums[j * (n + 1) + k] += chance * (1 - chance) * terms[j] * terms[k];
                }
                sums[j * (n + 1) + n] += ((row[n - 1] != 0 ? 1 : 0) - chance) * terms[j];
            }
        }
        return sums;
    }

    /** Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix. */
    private static double[] solve(double[] system, int n) {
        int width = n + 1;
        for (int pivot = 0; pivot < n; pivot++) {
            for (int j = 0; j < n; j++) {
                double factor = system[j * width + pivot] / system[pivot * width + pivot];
                for (int k = pivot; k < width && j != pivot; k++) {
                    system[j * width + k] -= factor * system[pivot * width + k];
                }
            }
        }
        double[] solution = new double[n];
        Arrays.setAll(solution, j -> system[j * width + n] / system[j * width + j]);
        return solution;
    }
}
