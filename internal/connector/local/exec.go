package local

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/term"
	clientauthv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd/api"
)

// runCredentialProgram runs a kubeconfig's exec program, and puts its credentials into user. client-go's own runner keeps the
// credentials to itself, and passes on the program's standard error, which OSM would take for the command's output.
func runCredentialProgram(ctx context.Context, config *rest.Config, user *api.AuthInfo) error {
	program := config.ExecProvider
	input := clientauthv1.ExecCredential{}
	input.APIVersion, input.Kind = program.APIVersion, "ExecCredential"
	input.Spec.Interactive = program.InteractiveMode != api.NeverExecInteractiveMode && term.IsTerminal(int(os.Stdin.Fd()))
	if program.ProvideClusterInfo {
		cluster, err := rest.ConfigToExecCluster(config)
		if err != nil {
			return err
		}
		input.Spec.Cluster = &clientauthv1.Cluster{}
		if err := clientauthv1.Convert_clientauthentication_Cluster_To_v1_Cluster(cluster, input.Spec.Cluster, nil); err != nil {
			return err
		}
	}
	encoded, err := json.Marshal(input)
	if err != nil {
		return err
	}

	cmd := exec.CommandContext(ctx, program.Command, program.Args...)
	cmd.Env = append(os.Environ(), "KUBERNETES_EXEC_INFO="+string(encoded))
	for _, variable := range program.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	if input.Spec.Interactive {
		cmd.Stdin, cmd.Stderr = os.Stdin, os.Stderr
	}
	output, err := cmd.Output()
	if errors.Is(err, exec.ErrNotFound) {
		stderr.WriteString(program.InstallHint)
	}
	if err != nil {
		return fmt.Errorf("getting credentials: %s", strings.TrimSpace(fmt.Sprintf("%s: %v. %s", program.Command, err, &stderr)))
	}
	var result clientauthv1.ExecCredential
	if json.Unmarshal(output, &result) != nil || result.Status == nil || result.Status.Token+result.Status.ClientKeyData == "" {
		return fmt.Errorf("getting credentials: %s printed no ExecCredential with a token or a client certificate", program.Command)
	}
	user.Token = result.Status.Token
	user.ClientCertificateData, user.ClientKeyData = []byte(result.Status.ClientCertificateData), []byte(result.Status.ClientKeyData)
	return nil
}
